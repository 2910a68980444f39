#include "api/fixture.h"

#include <fcntl.h>
#include <sched.h>

#include <cstring>

namespace api {
namespace {

struct RemoteTask {
    std::uint64_t (*function)(Side&, std::uint64_t);
    std::uint64_t argument;
};

void serve_remote_tasks(harness::PeerSocket& parent, const std::string& address,
                        pinbell_qp_options options) {
    enter_peer_network();
    Side side(options);
    pinbell_meeting params = make_handshake_params(side);
    expect_ok(
        pinbell_dial(address.c_str(), secret, side.device, side.qp, &params, default_timeout_ms));
    while (parent.wait_for_message()) {
        const auto task = parent.receive<RemoteTask>();
        parent.send(task.function(side, task.argument));
    }
}

}  // namespace

Settings settings;

bool is_pinbell_device() {
    return std::string_view(settings.device).starts_with("pinbell0");
}

void skip_unless_pinbell(const char* reason) {
    if (!is_pinbell_device()) harness::skip_test(reason);
}

int expect_ok(int result, SourceLocation location) {
    if (result < 0)
        harness::fail_test(location, "%s (%s)", pinbell_last_error(), std::strerror(-result));
    return result;
}

void expect_error(int result, int error, const char* substring, SourceLocation location) {
    if (result == -error && std::strstr(pinbell_last_error(), substring)) return;
    harness::fail_test(location, "expected %d and '%s'; got %d and '%s'", -error, substring, result,
                       pinbell_last_error());
}

Side::Side(pinbell_qp_options options) {
    expect_ok(pinbell_open(settings.device, &device));
    expect_ok(pinbell_create_cq(device, 1024, &cq));
    expect_ok(pinbell_create_qp(device, cq, cq, &options, &record));
    qp = record.qp_number;
    void* memory = nullptr;
    expect_ok(pinbell_alloc(word_count * sizeof *words, &memory));
    words = static_cast<std::uint64_t*>(memory);
    expect_ok(pinbell_register(device, memory, word_count * sizeof *words, all_access, &region));
}

Side::~Side() {
    expect_ok(pinbell_close(device));
    expect_ok(pinbell_free(words));
}

pinbell_qp_info Side::query_qp() const {
    pinbell_qp_info attributes{sizeof attributes};
    expect_ok(pinbell_query_qp(device, qp, &attributes));
    return attributes;
}

ibv_sge Side::make_sge(std::size_t index, std::uint32_t count) const {
    return {region.address + index * sizeof *words, count * std::uint32_t{sizeof *words},
            region.lkey};
}

Request Side::make_request(ibv_wr_opcode opcode, std::size_t index, std::uint32_t count) const {
    Request result{
        make_sge(index, count),
        {.wr_id = index, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED}};
    const std::uint64_t address = remote_region.address + index * sizeof *words;
    if (opcode > IBV_WR_RDMA_READ) {
        result.wr.wr.atomic = {.remote_addr = address, .rkey = remote_region.rkey};
    } else {
        result.wr.wr.rdma = {address, remote_region.rkey};
    }
    return result;
}

int Side::try_post_send(ibv_send_wr* chain, pinbell_stream* stream) {
    return pinbell_post_send(device, qp, chain, stream, &bad_wr);
}

void Side::post_send(Request request, pinbell_stream* stream, SourceLocation location) {
    expect_ok(try_post_send(request.get_wr(), stream), location);
}

void Side::post_receive(std::size_t index, pinbell_stream* stream, SourceLocation location) const {
    ibv_sge sge = make_sge(index);
    ibv_recv_wr request{.wr_id = index, .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* bad_recv_wr = nullptr;
    expect_ok(pinbell_post_receive(device, qp, &request, stream, &bad_recv_wr), location);
}

ibv_wc Side::expect_completion(std::uint64_t id, ibv_wc_status status,
                               SourceLocation location) const {
    ibv_wc completion{};
    expect_ok(pinbell_wait(cq, 1, &completion, default_timeout_ms), location);
    if (completion.wr_id != id || completion.status != status) {
        harness::fail_test(location, "expected wr_id %lu with status %d; got wr_id %lu with %d", id,
                           status, completion.wr_id, completion.status);
    }
    return completion;
}

void Side::expect_no_completion(SourceLocation location) const {
    ibv_wc completion{};
    expect_error(pinbell_wait(cq, 1, &completion, quiet_period_ms), ETIMEDOUT,
                 "no completion arrived", location);
}

void Side::post_and_wait(const Request& request, ibv_wc_status status, SourceLocation location) {
    post_send(request, PINBELL_IMMEDIATE, location);
    expect_completion(request.wr.wr_id, status, location);
}

Listener::Listener(const std::string& listen_address) {
    expect_ok(pinbell_listen(listen_address.c_str(), secret, &handle));
    const char* text = nullptr;
    expect_ok(pinbell_listener_address(handle, &text));
    address = text;
}

Listener::~Listener() {
    expect_ok(pinbell_close_listener(handle));
}

pinbell_meeting make_handshake_params(Side& side) {
    return {sizeof(pinbell_meeting), &side.region, sizeof side.region, &side.remote_region,
            sizeof side.remote_region};
}

void enter_peer_network() {
    if (settings.peer_network)
        CHECK_OK(setns(CHECK_OK(open(settings.peer_network, O_RDONLY)), CLONE_NEWNET));
}

Pair::Pair(pinbell_qp_options options)
    : process([&](harness::PeerSocket& parent) {
          serve_remote_tasks(parent, listener_.address, options);
      }),
      local(options) {
    pinbell_meeting params = make_handshake_params(local);
    expect_ok(
        pinbell_accept(listener_.handle, local.device, local.qp, &params, default_timeout_ms));
}

std::uint64_t Pair::run_remote(std::uint64_t (*task)(Side&, std::uint64_t),
                               std::uint64_t argument) {
    process.send(RemoteTask{task, argument});
    return process.receive<std::uint64_t>();
}

std::uint64_t Pair::read_remote_word(std::size_t index) {
    return run_remote(
        [](Side& remote, std::uint64_t word_index) { return remote.words[word_index]; }, index);
}

void Pair::send_from_remote(std::uint64_t value) {
    const auto send = [](Side& remote, std::uint64_t payload) {
        remote.words[0] = payload;
        remote.post_and_wait(remote.make_request(IBV_WR_SEND, 0));
        return payload;
    };
    run_remote(send, value);
}

}  // namespace api
