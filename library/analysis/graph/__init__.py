"""What the graph alone decides, and how it splits a team's matrices."""
