/*
 * pinbell's native API: queue pairs in a few calls, on pinbell0 or any other verbs device.
 * See libpinbell(3), and each call's own page.
 *
 * A call returns 0, or a count, or a negative errno:
 *
 *     -EFAULT  a null pointer        -ENOENT  an unknown or destroyed object
 *     -EINVAL  an invalid parameter  -EIO     a device failure
 *
 * pinbell_last_error() then names the parameter and its valid values. A struct that begins with
 * `size` requires that field to be set to its sizeof; zero in another field selects its default.
 */
#ifndef PINBELL_PINBELL_H
#define PINBELL_PINBELL_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum {
    PINBELL_MIN_DEPTH = 128,
    PINBELL_MAX_DEPTH = 32768,
    PINBELL_MAX_SGE = 16,
    PINBELL_MAX_NOTE_BYTES = 256,
    PINBELL_FOR_EVER = -1 /* an infinite timeout */
};

struct pinbell_cq;
struct pinbell_device;
struct pinbell_listener;
struct pinbell_mapping;
struct pinbell_stream;

/* Describes this thread's last failure. The text stays valid until the thread's next call. */
const char* pinbell_last_error(void);

/* Devices. */

/* `name` is NAME[:PORT[:GID_INDEX]]. Null means $PINBELL_DEVICE, or else pinbell0. */
int pinbell_open(const char* name, struct pinbell_device** device);

/* Also destroys its remaining queue pairs, completion queues and regions. */
int pinbell_close(struct pinbell_device* device);

struct pinbell_device_info {
    size_t size;
    char name[64];
    uint32_t max_message_bytes;
    uint8_t port;
    uint8_t gid_index;
};

int pinbell_query_device(struct pinbell_device* device, struct pinbell_device_info* info);

/* Memory. */

/* Zeroed, page-aligned memory that peers can map. A forked child shares it with its parent. */
int pinbell_alloc(size_t length_bytes, void** memory);

/* Null is ignored. */
int pinbell_free(void* memory);

/* Plain data, which a peer needs to address the memory. */
struct pinbell_region {
    uint64_t address;
    uint64_t length_bytes;
    uint32_t lkey;
    uint32_t rkey;
};

/* An access flag for memory in a sealed memfd: peers get the file itself, even with the module. */
enum { PINBELL_ACCESS_SHARE_FILE = 1 << 29 };

/* `access` is IBV_ACCESS_LOCAL_WRITE and IBV_ACCESS_REMOTE_{WRITE,READ,ATOMIC}, or 0. */
int pinbell_register(struct pinbell_device* device, void* memory, size_t length_bytes,
                     unsigned access, struct pinbell_region* region);

/* Work requests address the region by offset in the dma-buf. */
int pinbell_register_dmabuf(struct pinbell_device* device, int descriptor, uint64_t offset,
                            size_t length_bytes, unsigned access, struct pinbell_region* region);

int pinbell_deregister(struct pinbell_device* device, uint32_t lkey);

/* Completion queues. */

int pinbell_create_cq(struct pinbell_device* device, uint32_t depth, struct pinbell_cq** cq);
int pinbell_destroy_cq(struct pinbell_cq* cq);

/* Returns the number of completions stored, which may be 0. */
int pinbell_poll(struct pinbell_cq* cq, int count, struct ibv_wc* completions);

/* Like pinbell_poll(), but blocks until there is a completion, or returns -ETIMEDOUT. */
int pinbell_wait(struct pinbell_cq* cq, int count, struct ibv_wc* completions, int timeout_ms);

/* Queue pairs. */

struct pinbell_qp_options {
    size_t size;
    struct ibv_qp_cap capabilities;
    enum ibv_qp_type type; /* IBV_QPT_RC or IBV_QPT_UC */
};

/* Plain data: everything that the peer needs to connect. */
struct pinbell_qp_record {
    union ibv_gid gid;
    uint32_t qp_number;
    uint32_t psn;
    uint16_t lid;
    uint8_t gid_index;
    uint8_t mtu;  /* enum ibv_mtu */
    uint8_t type; /* enum ibv_qp_type */
    uint8_t reads_in_flight;
    uint8_t retry_count;
    uint8_t timeout;
};

struct pinbell_qos {
    uint32_t service_level; /* 0 to 7 */
    uint32_t traffic_class; /* 0 to 255, and a multiple of 4 */
};

/* `options` may be null. Receives can be posted immediately, and sends after connecting. */
int pinbell_create_qp(struct pinbell_device* device, struct pinbell_cq* send_cq,
                      struct pinbell_cq* receive_cq, const struct pinbell_qp_options* options,
                      struct pinbell_qp_record* record);

/* `qos` may be null. */
int pinbell_connect(struct pinbell_device* device, uint32_t qp_number,
                    const struct pinbell_qp_record* peer, const struct pinbell_qos* qos);

/* Does not destroy its completion queues. */
int pinbell_destroy_qp(struct pinbell_device* device, uint32_t qp_number);

struct pinbell_qp_info {
    size_t size;
    struct ibv_qp_cap capabilities;
    enum ibv_qp_state state;
    struct pinbell_qos qos; /* once it is connected */
};

int pinbell_query_qp(struct pinbell_device* device, uint32_t qp_number,
                     struct pinbell_qp_info* info);

/* The bytes that one queue pair's send queue has transferred, by path. */
struct pinbell_counters {
    size_t size;
    uint64_t mapped_bytes;   /* by loads and stores */
    uint64_t copied_bytes;   /* by a system call */
    uint64_t assisted_bytes; /* by the peer */
    uint64_t queued_bytes;   /* messages that a receive completes, carried in the shared ring */
    uint64_t module_bytes;   /* the part of mapped and copied that the module made reachable */
};

/* These return -EOPNOTSUPP on other devices. The second is for a verbs program's queue pair. */
int pinbell_query_qp_counters(struct pinbell_device* device, uint32_t qp_number,
                              struct pinbell_counters* counters);
int pinbell_query_counters(struct ibv_qp* qp, struct pinbell_counters* counters);

/* Out-of-band connection setup. */

struct pinbell_meeting {
    size_t size;
    const void* note; /* for the peer */
    size_t note_bytes;
    void* peer_note;
    size_t peer_note_bytes; /* in: capacity of peer_note; out: the note's length */
    const struct pinbell_qos* qos;
    uint64_t flags;
};

/* Returns -ECONNREFUSED if there is no listener, instead of retrying until the timeout. */
enum { PINBELL_DIAL_ONCE = 1 };

/* `address` is PORT, HOST:PORT or [HOST]:PORT. Null means any free port on loopback. */
int pinbell_listen(const char* address, const char* secret, struct pinbell_listener** listener);

/* Returns the address for pinbell_dial(), which stays valid until the listener is closed. */
int pinbell_listener_address(struct pinbell_listener* listener, const char** address);

/* Rejects further connections; pinbell_accept() then returns -ECANCELED in every thread. */
int pinbell_stop_listener(struct pinbell_listener* listener);
int pinbell_close_listener(struct pinbell_listener* listener);

/* These return with both queue pairs connected. `meeting` may be null. */
int pinbell_accept(struct pinbell_listener* listener, struct pinbell_device* device,
                   uint32_t qp_number, struct pinbell_meeting* meeting, int timeout_ms);
int pinbell_dial(const char* address, const char* secret, struct pinbell_device* device,
                 uint32_t qp_number, struct pinbell_meeting* meeting, int timeout_ms);

/* Streams. */

/* The stream whose work the calling thread executes, before the call returns. */
#define PINBELL_IMMEDIATE ((struct pinbell_stream*)1)

int pinbell_create_host_stream(struct pinbell_stream** stream);

/* `cuda_stream` is a CUstream or cudaStream_t, which the caller still owns. */
int pinbell_create_cuda_stream(void* cuda_stream, struct pinbell_stream** stream);

/* Cancels its waits, and returns when its remaining work has finished. */
int pinbell_destroy_stream(struct pinbell_stream* stream);

/*
 * These accept the whole chain or none of it, and post it after the stream's earlier work.
 * -EAGAIN means that the queue is full until completions are polled.
 */
int pinbell_post_send(struct pinbell_device* device, uint32_t qp_number,
                      struct ibv_send_wr* requests, struct pinbell_stream* stream,
                      struct ibv_send_wr** bad_request);
int pinbell_post_receive(struct pinbell_device* device, uint32_t qp_number,
                         struct ibv_recv_wr* requests, struct pinbell_stream* stream,
                         struct ibv_recv_wr** bad_request);

int pinbell_stream_call(struct pinbell_stream* stream, void (*function)(void*), void* argument);

/* Blocks the stream until it has polled one completion, of any status, or the timeout expires. */
int pinbell_stream_wait(struct pinbell_stream* stream, struct pinbell_cq* cq,
                        struct ibv_wc* completion, int timeout_ms);

/* Waits for the work that these calls have enqueued. Returns -EIO if any of it failed. */
int pinbell_synchronize(struct pinbell_stream* stream, int timeout_ms);

/* Mappings, on pinbell0. */

struct pinbell_mapping_info {
    size_t size;
    void* memory;
    size_t length_bytes;
    int is_writable;
    int is_revoked;
};

/* Maps `region`, which is a peer's region or a subrange of one. Its lkey is ignored. */
int pinbell_map(struct pinbell_device* device, uint32_t qp_number,
                const struct pinbell_region* region, struct pinbell_mapping** mapping);
int pinbell_unmap(struct pinbell_mapping* mapping);
int pinbell_query_mapping(struct pinbell_mapping* mapping, struct pinbell_mapping_info* info);

/* These return -ESTALE if the mapping was revoked before the copy ended. */
int pinbell_copy_to(struct pinbell_mapping* mapping, size_t offset, const void* source,
                    size_t length_bytes);
int pinbell_copy_from(struct pinbell_mapping* mapping, size_t offset, void* destination,
                      size_t length_bytes);

/* Opens the file that backs the peer's region, read-only. The caller closes the descriptor. */
int pinbell_open_peer_file(struct pinbell_device* device, uint32_t qp_number,
                           const struct pinbell_region* region, int* descriptor, uint64_t* offset);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
