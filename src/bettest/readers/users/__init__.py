"""Rows of users and events, which are reduced inside the engine that holds them."""
