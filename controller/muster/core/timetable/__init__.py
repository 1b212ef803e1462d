"""Keeps the timetable current: asks for holds and forecasts when they are due, and takes them over."""
