"""What Kueue's scheduler would decide: quota, flavors and preemption."""
