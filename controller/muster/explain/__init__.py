"""Says why a job has its queue and its nodes, or why it waits. Pure: objects in, sentences out."""
