// The QP state machine: the legal transitions, with their attributes and value ranges.
#pragma once

#include <infiniband/verbs.h>

namespace pinbell::verbs {

/// Returns the next state, or throws EINVAL if ibv_modify_qp may not make this transition.
ibv_qp_state check_transition(ibv_qp_type type, ibv_qp_state current, const ibv_qp_attr& attr,
                              int mask);

/// Copies the attributes in `mask`, except the state.
void merge_attributes(ibv_qp_attr& attributes, const ibv_qp_attr& attr, int mask);

}  // namespace pinbell::verbs
