// The QP, SRQ and CQs that an id creates for the application.
#pragma once

#include "cm/id.hpp"

namespace pinbell::cm {

void create_qp(Id& id, ibv_pd* pd, ibv_qp_init_attr* request);
void create_qp_ex(Id& id, ibv_qp_init_attr_ex* request);
void destroy_qp(Id& id);

void create_srq(Id& id, ibv_pd* pd, ibv_srq_init_attr* request);
void create_srq_ex(Id& id, ibv_srq_init_attr_ex* request);
void destroy_srq(Id& id);

/// Copies the QP, SRQ, CQ and completion channel pointers.
void copy_queues(const rdma_cm_id& from, rdma_cm_id& to);

}  // namespace pinbell::cm
