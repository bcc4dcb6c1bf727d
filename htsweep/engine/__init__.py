"""The machinery that commands share. It knows no planner and no backend by name."""
