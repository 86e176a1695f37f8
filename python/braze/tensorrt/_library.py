"""The part of the C API that braze/tensorrt.h declares."""

import ctypes as c

from .._c import Array, Bool, Int, Pointer, Size, Status, Text, lib, struct

GIVEN, ALLOCATED, INTERNAL = range(3)  # bz_tensorrt_placement
PLUGIN_STATE = "tensorrt_state"

Binding = struct("bz_tensorrt_binding", array=Array, placement=Int)
Role = struct("bz_tensorrt_role", layer=Text, weights=Text, role=Int)
Allocate = c.CFUNCTYPE(Pointer, Pointer, Int, c.POINTER(Array))

lib.declare(
    {
        "tensorrt_configure": (Status, c.c_uint32, Int, Pointer),
        "tensorrt_choose_device tensorrt_check_operators": (Status, Pointer),
        "tensorrt_parse": (Status, Pointer, Size, Text, Pointer),
        "tensorrt_parse_caffe": (Status, Text, Text, Bool, Pointer),
        "tensorrt_narrow_ports": (Status, Pointer, Int),
        "tensorrt_has_operator": (Bool, Text),
        "tensorrt_add_layer": (Status, Pointer, Text, Pointer, Int, Int),
        "tensorrt_set_operand tensorrt_profile tensorrt_check_shape": (Status, Pointer, Int, Int, Pointer),
        "tensorrt_layer_type tensorrt_plugin_outputs": (Int, Text),
        "tensorrt_set_type": (Status, Pointer, Text, Int),
        "tensorrt_profile_count": (Int, Pointer),
        "tensorrt_layer_count": (Status, Pointer, Pointer),
        "tensorrt_inspect": (Status, Pointer, Int, Bool, Pointer),
        "tensorrt_roles tensorrt_shape": (Status, Pointer, Pointer, Int, Pointer),
        "tensorrt_clear_bindings": (None, Pointer, Pointer),
        "tensorrt_set_batch": (Status, Pointer, Pointer, Bool, Int),
        "tensorrt_enqueue": (Status, Pointer, Pointer, Allocate, Pointer, Pointer),
        "tensorrt_record": (Status, Pointer, Pointer, Pointer),
    }
)

__all__ = ["lib"]
