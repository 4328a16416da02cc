"""Columns and curves read from the containers that users keep their data in."""
