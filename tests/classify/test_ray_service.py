"""A RayService is a gang if one replica of a model needs more than one of its pods."""

import pytest

from muster.classify import classify
from tests.builders import template
from tests.classify.manifests import custom, ray_cluster


@pytest.mark.parametrize(
    ("settings", "is_gang"),
    [
        ("tensor_parallel_size: 8\npipeline_parallel_size: 2", True),
        ('TENSOR_PARALLELISM: "8"\nPIPELINE_PARALLELISM: "2"', True),
        ('{"tensor-parallel-size": 16}', True),
        ("placement_group_strategy: STRICT_SPREAD", True),
        ("tensor_parallel_size: 4\npipeline_parallel_size: 2", False),
        ("- tensor_parallel_size: 8\n- tensor_parallel_size: 4\n  pipeline_parallel_size: 2", False),
        ("num_replicas: 16", False),
    ],
)
def test_a_replica_that_outgrows_a_pod_makes_a_gang(settings, is_gang):
    spec = {"serveConfigV2": settings, "rayClusterConfig": ray_cluster(template(gpus=8))}
    assert classify(custom("ray.io/v1", "RayService", spec)).gang == is_gang
