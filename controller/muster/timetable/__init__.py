"""When waiting gangs will start: the holds of the foremost, and a forecast for all."""
