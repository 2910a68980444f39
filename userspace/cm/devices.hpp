// rdma_get_devices(): pinbell0's context, then those of the hardware devices.
#pragma once

#include <infiniband/verbs.h>

namespace pinbell::cm {

ibv_context** list_devices(int* count);
void free_devices(ibv_context** list);

}  // namespace pinbell::cm
