"""What a workload is: its class, framework, GPU need and gang, each with its reason."""

from muster.classify.classes import class_of_pod
from muster.classify.classifier import Classification, class_of_object, classify, is_workload

__all__ = ["Classification", "class_of_object", "class_of_pod", "classify", "is_workload"]
