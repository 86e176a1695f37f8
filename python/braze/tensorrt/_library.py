"""The part of the C API that braze/tensorrt.h declares."""

import ctypes as c

from .._c import Array, Bool, Int, Pointer, Profiler, ShapeRange, Size, Status, TensorRange, Text, lib, struct

GIVEN, ALLOCATED, INTERNAL = range(3)  # bz_tensorrt_placement
PLUGIN_STATE = "tensorrt_state"

Binding = struct("bz_tensorrt_binding", array=Array, placement=Int)
Role = struct("bz_tensorrt_role", layer=Text, weights=Text, role=Int)
Allocate = c.CFUNCTYPE(Pointer, Pointer, Int, c.POINTER(Array))
Pin = struct("bz_tensorrt_pin", layers=Text, type=Int)
NextBatch = c.CFUNCTYPE(Int, Pointer, c.POINTER(Pointer), c.POINTER(Bool))
WriteCache = c.CFUNCTYPE(None, Pointer, Text)
Calibrator = struct(
    "bz_tensorrt_calibrator",
    next_batch=NextBatch,
    write_cache=WriteCache,
    user=Pointer,
    algorithm=Int,
    batch=Int,
    shapes=c.POINTER(ShapeRange),
    shape_count=Int,
    on_host=Bool,
)
Config = struct(
    "bz_tensorrt_config",
    flags=c.c_uint32,
    level=Int,
    pins=c.POINTER(Pin),
    pin_count=Int,
    ranges=c.POINTER(TensorRange),
    range_count=Int,
    cache=Text,
    cache_size=Size,
    calibrator=c.POINTER(Calibrator),
    timing_only=Bool,
)

lib.declare(
    {
        "tensorrt_build": (Status, Pointer, Pointer, Pointer, Pointer),
        "tensorrt_choose_device tensorrt_check_operators": (Status, Pointer),
        "tensorrt_parse": (Status, Pointer, Size, Text, Pointer),
        "tensorrt_parse_caffe": (Status, Text, Text, Bool, Pointer),
        "tensorrt_narrow_ports": (Status, Pointer, Int),
        "tensorrt_has_operator": (Bool, Text),
        "tensorrt_add_layer": (Status, Pointer, Text, Pointer, Int, Int),
        "tensorrt_set_operand tensorrt_profile tensorrt_check_shape": (Status, Pointer, Int, Int, Pointer),
        "tensorrt_set_attribute": (Status, Pointer, Int, Pointer),
        "tensorrt_layer_type tensorrt_plugin_outputs": (Int, Text),
        "tensorrt_set_type": (Status, Pointer, Text, Int),
        "tensorrt_profile_count": (Int, Pointer),
        "tensorrt_inspect tensorrt_inspect_layers": (Status, Pointer, Bool, Pointer),
        "tensorrt_roles tensorrt_shape": (Status, Pointer, Pointer, Int, Pointer),
        "tensorrt_clear_bindings": (None, Pointer, Pointer),
        "tensorrt_set_batch": (Status, Pointer, Pointer, Bool, Int),
        "tensorrt_enqueue": (Status, Pointer, Pointer, Allocate, Pointer, Pointer),
        "tensorrt_time_layers": (Status, Pointer, Int, Profiler, Pointer),
        "tensorrt_record": (Status, Pointer, Pointer, Pointer),
    }
)

__all__ = ["lib"]
