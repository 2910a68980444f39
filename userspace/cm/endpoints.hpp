// The blocking calls, and the synchronous endpoint functions built on them. They take the lock
// themselves, follow librdmacm's return conventions, and are cancellation points.
#pragma once

#include <rdma/rdma_cma.h>

namespace pinbell::cm {

int get_event(rdma_event_channel* channel, rdma_cm_event** event);

/// Waits for the outcome of a synchronous id's last call, and stores it in `id->event`.
int wait_for_outcome(rdma_cm_id* id);

int get_request(rdma_cm_id* listener, rdma_cm_id** id);
int create_endpoint(rdma_cm_id** id, rdma_addrinfo* addrinfo, ibv_pd* pd, ibv_qp_init_attr* qp);
void destroy_endpoint(rdma_cm_id* id);

}  // namespace pinbell::cm
