"""The launches of `kernels.cu`, for the recording and for its replay."""

import hashlib
import re
from pathlib import Path

import numpy as np

import gpulib

HERE = Path(__file__).parent
SOURCE = (HERE / "kernels.cu").read_text()
FINGERPRINT = hashlib.sha256(" ".join(re.sub("//.*", "", SOURCE).split()).encode()).hexdigest()
RECORDING = HERE / "recording.json"

IN_A_ROW = """copy copy_shifted copy_strided copy_vectors copy_halves copy_bytes_ragged broadcast
    gather array_of_structs every_third_thread stencil row_sums scatter_add sum_interleaved
    sum_sequential blur_in_shared four_each histogram product_in_registers scan_tree bitonic_sort
    softmax bodies copy_asynchronously few_bins few_bins_counted few_bins_of_floats"""
THROUGH_SHARED = """shared_bytes shared_halves_strided shared_doubles shared_doubles_strided
    shared_vectors shared_vectors_strided"""

# Each kernel's grid and block.
LAUNCHES = {
    **dict.fromkeys(IN_A_ROW.split(), (4, 256)),
    **dict.fromkeys(THROUGH_SHARED.split(), (4, 128)),
    "transpose_plain": ((4, 4), (32, 32)),
    "transpose_tiled": ((4, 4), (32, 32)),
    "transpose_padded": ((4, 4), (32, 32)),
    "product_16": ((4, 4), (16, 16)),
    "product_32": ((2, 2), (32, 32)),
    "product_padded": ((4, 4), (16, 16)),
    "product_padded_by_two": ((4, 4), (16, 16)),
    "convolution": ((4, 4), (16, 16)),
    "tensor_core_tile": (4, 32),
}


def arguments():
    return gpulib.asarray(np.ones(65536, "f4")), gpulib.asarray(np.zeros(65536, "f4"))
