"""Clusters for tests. tests/rig/__init__.py shows how to use them."""

import contextlib

import pytest

from tests.rig import CAPI_VERSIONS, OTHER_USER, USER, Cluster
from tests.rig.control_plane import RigControlPlane
from tests.rig.crds import capi_crds, install_crd
from tests.rig.reusable_plane import ReusablePlane

USERS = (USER, OTHER_USER)


@pytest.fixture
def capi_version():
    return CAPI_VERSIONS[-1]


@pytest.fixture(scope="session")
def shared_plane():
    with RigControlPlane(USERS) as plane:
        yield ReusablePlane(plane, CAPI_VERSIONS[-1])


@pytest.fixture(scope="session")
def shared_management_plane():
    with RigControlPlane(USERS, controllers=False) as plane:
        yield ReusablePlane(plane, CAPI_VERSIONS[-1])


@pytest.fixture
def cluster(shared_plane, capi_version, tmp_path_factory):
    shared_plane.reset(capi_version)
    with Cluster(shared_plane.plane, shared_plane.plane, capi_version, tmp_path_factory.mktemp("cluster")) as made:
        yield made


@pytest.fixture
def split_cluster(shared_plane, shared_management_plane, capi_version, tmp_path_factory):
    shared_plane.reset(None)
    shared_management_plane.reset(capi_version)
    planes = shared_plane.plane, shared_management_plane.plane
    with Cluster(*planes, capi_version, tmp_path_factory.mktemp("cluster")) as made:
        yield made


@pytest.fixture
def private_cluster(capi_version, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(split=False, controllers=True):
            plane = stack.enter_context(RigControlPlane(USERS, controllers))
            management = stack.enter_context(RigControlPlane(USERS, controllers=False)) if split else plane
            install_crd(management.admin, *capi_crds(capi_version))
            return stack.enter_context(Cluster(plane, management, capi_version, tmp_path_factory.mktemp("cluster")))

        yield start
