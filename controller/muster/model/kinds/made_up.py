"""Pod templates for the kinds that describe their pods in fields of their own."""

from muster.model.kinds.template import Place, Template


def ray_submitter(place: Place) -> Template:
    """The pod that KubeRay starts to submit a RayJob that brings no template for it."""
    container = {"name": "ray-job-submitter", "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}
    return place.make_up("submitter", 1, {"spec": {"containers": [container], "restartPolicy": "Never"}})


def trainer_node(trainer: Place) -> Template:
    """What a TrainJob itself says of its pods. The rest is in its runtime, which is another object."""
    fields = trainer.fields
    container = {
        "name": "node",
        "image": fields.text("image"),
        "command": list(fields.texts("command")),
        "resources": dict(fields["resourcesPerNode"].raw),
    }
    return trainer.make_up("node", fields.integer("numNodes", 1), {"spec": {"containers": [container]}})
