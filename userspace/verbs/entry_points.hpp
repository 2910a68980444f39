// The private table through which the preload calls the device. Each entry follows the return
// convention of the libibverbs function of the same name.
#pragma once

#include <infiniband/verbs.h>

struct pinbell_verbs_table {
    ibv_device* device;
    __be64 (*get_device_guid)(ibv_device*);
    ibv_context* (*open_device)(ibv_device*);
    int (*close_device)(ibv_context*);
    bool (*is_command_descriptor)(int);
    int (*get_async_event)(ibv_context*, ibv_async_event*);

    int (*query_device)(ibv_context*, ibv_device_attr*);
    int (*query_port)(ibv_context*, uint8_t, _compat_ibv_port_attr*);
    int (*query_gid)(ibv_context*, uint8_t, int, ibv_gid*);
    int (*query_gid_ex)(ibv_context*, uint32_t, uint32_t, ibv_gid_entry*, uint32_t, size_t);
    ssize_t (*query_gid_table)(ibv_context*, ibv_gid_entry*, size_t, uint32_t, size_t);
    int (*query_gid_type)(ibv_context*, uint8_t, unsigned, int*);
    int (*query_pkey)(ibv_context*, uint8_t, int, __be16*);
    int (*get_pkey_index)(ibv_context*, uint8_t, __be16);

    ibv_pd* (*alloc_pd)(ibv_context*);
    int (*dealloc_pd)(ibv_pd*);
    ibv_mr* (*reg_mr_iova2)(ibv_pd*, void*, size_t, uint64_t, unsigned);
    ibv_mr* (*reg_dmabuf_mr)(ibv_pd*, uint64_t, size_t, uint64_t, int, int);
    int (*rereg_mr)(ibv_mr*, int, ibv_pd*, void*, size_t, int);
    int (*dereg_mr)(ibv_mr*);

    ibv_comp_channel* (*create_comp_channel)(ibv_context*);
    int (*destroy_comp_channel)(ibv_comp_channel*);
    int (*get_cq_event)(ibv_comp_channel*, ibv_cq**, void**);
    void (*ack_cq_events)(ibv_cq*, unsigned);
    ibv_cq* (*create_cq)(ibv_context*, int, void*, ibv_comp_channel*, int);
    int (*resize_cq)(ibv_cq*, int);
    int (*destroy_cq)(ibv_cq*);

    ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
    int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
    int (*query_srq)(ibv_srq*, ibv_srq_attr*);
    int (*destroy_srq)(ibv_srq*);

    ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
    int (*init_ah_from_wc)(ibv_context*, uint8_t, ibv_wc*, ibv_grh*, ibv_ah_attr*);
    int (*destroy_ah)(ibv_ah*);

    ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
    int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
    int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
    ibv_qp_ex* (*qp_to_qp_ex)(ibv_qp*);
    int (*attach_mcast)(ibv_qp*, const ibv_gid*, uint16_t);
    int (*detach_mcast)(ibv_qp*, const ibv_gid*, uint16_t);
    int (*destroy_qp)(ibv_qp*);
};

/// Its symbol version names the release, so a preload never binds to another release's table.
extern "C" [[gnu::visibility("default")]] const pinbell_verbs_table pinbell_private_verbs;
