from tritonclient.grpc import model_config_pb2

from tests.ops.make_config_schema import FOLDER


def test_the_schema_is_that_of_the_locked_triton_client():
    assert (FOLDER / "model_config.binpb").read_bytes() == model_config_pb2.DESCRIPTOR.serialized_pb
