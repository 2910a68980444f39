// A QP's byte counts by data path.
#include "api/queue_pair.hpp"
#include "verbs/extensions.hpp"

using namespace pinbell::api;
using pinbell::verbs::extensions;

int pinbell_query_counters(ibv_qp* qp, pinbell_counters* counters) {
    return call_control_path(__func__, [&] {
        if (dereference(qp, "qp").context->device != pinbell_private_verbs.device)
            pinbell::os::throw_error(EOPNOTSUPP, "qp is not on pinbell0");
        copy_to_caller(counters, "counters", extensions.get_counters(qp));
    });
}

int pinbell_query_qp_counters(pinbell_device* device, uint32_t qp_number,
                              pinbell_counters* counters) {
    return call_control_path(__func__, [&] {
        ibv_qp* qp = Device::find(device).find_qp(qp_number).get_pinbell_qp();
        copy_to_caller(counters, "counters", extensions.get_counters(qp));
    });
}
