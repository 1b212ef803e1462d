"""Stands in for DRA drivers, of which none runs."""


def publish(world, *objects):
    """Create the objects, the nodes last. A claim keeps the allocation that it is written with."""
    for obj in (obj for obj in objects if obj["kind"] != "Node"):
        world.apply({key: value for key, value in obj.items() if key != "status"})
        if "status" in obj:
            world.patch(obj["kind"], obj["metadata"]["name"], {"status": obj["status"]}, "status")
    if nodes := [obj for obj in objects if obj["kind"] == "Node"]:
        world.add_nodes(*nodes)
