"""Arrays, frames and .npy files."""
