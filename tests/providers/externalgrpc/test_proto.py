import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from providers.externalgrpc import externalgrpc_pb2

ROOT = Path(__file__).parents[3]


def test_the_loaded_messages_are_those_of_the_proto_file(tmp_path):
    """It compares descriptors and not generated text, which changes with the compiler's version."""
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'set'}"]
    subprocess.run([*command, externalgrpc_pb2.DESCRIPTOR.name], cwd=ROOT, check=True)
    [compiled] = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    messages = list(compiled.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            field.ClearField("json_name")
    assert FileDescriptorProto.FromString(externalgrpc_pb2.DESCRIPTOR.serialized_pb) == compiled
