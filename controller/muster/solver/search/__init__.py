"""Stage 5: alternates heuristics and CP-SAT until the answer is proved or the effort is spent."""
