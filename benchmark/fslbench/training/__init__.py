"""What methods share: networks, batches, augmentation, precision, averaging and virtual steps."""
