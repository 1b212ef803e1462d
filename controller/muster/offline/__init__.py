"""Plans a cluster that is given as a list of objects, with the controller's own core."""
