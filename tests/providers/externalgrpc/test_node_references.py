import json

from autoscaler.model.groups import Instance
from providers.externalgrpc.node_references import NodeDirectory


class OneNodeAPage:
    def __init__(self, *names):
        self.names, self.requests = list(names), 0

    def request(self, *_, query):
        self.requests += 1
        index = int(query.get("continue", 0))
        node = {"metadata": {"name": self.names[index]}, "spec": {"providerID": f"simulated://{self.names[index]}"}}
        more = {"continue": str(index + 1)} if index + 1 < len(self.names) else {}
        return json.dumps({"metadata": more, "items": [node]}).encode()


def test_one_paged_list_serves_many_removals_and_a_new_node_is_still_found():
    directory = NodeDirectory(workload := OneNodeAPage("a", "b"))
    assert [directory.references([Instance(f"simulated://{name}")])[0].name for name in "ba"] == ["b", "a"]
    assert workload.requests == 2
    workload.names.append("c")
    assert directory.references([Instance("simulated://c")])[0].name == "c"
