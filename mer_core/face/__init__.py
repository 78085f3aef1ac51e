"""Where the face is and how it moves: detection, crop, alignment, optical flow and the apex."""
