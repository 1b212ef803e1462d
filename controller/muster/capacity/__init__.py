"""All booked room."""
