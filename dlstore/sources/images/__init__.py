"""Image folders, paired folders and COCO, and what all sources ask about an image file."""
