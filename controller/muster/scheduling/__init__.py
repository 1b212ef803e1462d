"""What is solved: batches, repairs, holds, preemption and moves. Each works on a snapshot."""
