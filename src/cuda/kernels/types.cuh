// The types that ptx.cuh and generated code are written in.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

typedef struct __align__(64) {
    u64 opaque[16];
}
TensorMap;
