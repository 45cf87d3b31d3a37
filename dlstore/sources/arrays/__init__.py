"""Arrays and tokens: .npy, .npz, IDX, HDF5, zarr, flat files of numbers, and Megatron's."""
