"""Planning, rendering and prefetching the views of images."""
