/* braze does not read UFF. A program may include this header, but one that uses the parser does not compile. */
#ifndef BRAZE_NV_UFF_PARSER_H
#define BRAZE_NV_UFF_PARSER_H

#include "NvInfer.h"

namespace nvuffparser {
class IUffParser;
} // namespace nvuffparser

#endif
