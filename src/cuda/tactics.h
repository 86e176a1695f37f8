/* The planning half of the CUDA back end's table. */
#ifndef BZ_CUDA_TACTICS_H
#define BZ_CUDA_TACTICS_H

#include "plan/planner.h"

enum { BZ_CUDA_ROW_ALIGNMENT = 16 };

bz_status bz_cuda_prepare(bz_planner *p);
bool bz_cuda_is_light(const bz_planner *p, bz_value node);
bz_operand_need bz_cuda_operand(const bz_planner *p, bz_value node, int operand);
bz_result_form bz_cuda_result(const bz_planner *p, bz_value anchor);
bz_status bz_cuda_emit(bz_planner *p);

#endif
