"""From folders on disk to batches on the device. Only `sampling` and `augmentation` import torch."""
