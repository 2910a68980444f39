// The RAII wrappers of pinbell.hpp.
#include <pinbell/pinbell.hpp>

#include <thread>

#include "api/fixture.h"

namespace api {
namespace {

template <class... Owners>
constexpr bool are_move_only =
    (... &&
     (std::is_nothrow_move_constructible_v<Owners> && std::is_nothrow_move_assignable_v<Owners> &&
      !std::is_copy_constructible_v<Owners> && !std::is_copy_assignable_v<Owners>));
static_assert(
    are_move_only<pinbell::Device, pinbell::Memory, pinbell::Region, pinbell::CompletionQueue,
                  pinbell::QueuePair, pinbell::Stream, pinbell::Listener, pinbell::Mapping>);

struct Endpoint {
    pinbell::Device device{settings.device};
    pinbell::Memory memory{4096};
    pinbell::Region region{device, memory.get(), 4096, all_access};
    pinbell::CompletionQueue cq{device, 128};
    pinbell::QueuePair qp{device, cq, cq};
    char* text = static_cast<char*>(memory.get());
};

TEST(wrapper, sends_message_on_stream) {
    const Endpoint one;
    const Endpoint other;
    const pinbell::Listener listener(nullptr, secret);
    std::jthread dial_thread(
        [&] { other.qp.dial(listener.address().c_str(), secret, nullptr, default_timeout_ms); });
    one.qp.accept(listener, nullptr, default_timeout_ms);
    dial_thread.join();

    ibv_sge in = other.region.sge(0, 100);
    ibv_recv_wr receive{.sg_list = &in, .num_sge = 1};
    CHECK(other.qp.post(receive));
    ibv_wc completion{};
    CHECK_EQ(other.cq.wait(1, &completion, 0), 0);

    const auto stream = pinbell::Stream::host();
    stream.call([&, word = std::string("hello")] { word.copy(one.text + 10, 5); });
    ibv_sge out = one.region.sge(10, 5);
    ibv_send_wr send{.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND};
    CHECK(one.qp.post(send, stream));
    stream.wait(other.cq, completion);
    CHECK(stream.synchronize(default_timeout_ms));
    CHECK(other.text == std::string_view("hello"));
    if (!is_pinbell_device()) return;
    pinbell::Mapping(one.qp, other.region.record()).copy_to(0, "j", 1);
    CHECK(other.text == std::string_view("jello"));
}

TEST(wrapper, failed_reset_throws_and_keeps_object) {
    Endpoint endpoint;
    try {
        endpoint.cq.reset();
        CHECK(false);
    } catch (const pinbell::Error& error) {
        CHECK(error.code() == std::errc::device_or_resource_busy);
        CHECK(std::string_view(error.what()).starts_with("pinbell_destroy_cq: "));
    }
    endpoint.qp.reset();
    endpoint.cq.reset();
    CHECK(!endpoint.cq);
}

TEST(wrapper, move_destroys_each_object_once) {
    const pinbell::Device device(settings.device);
    pinbell::CompletionQueue target(device, 128);
    pinbell_cq* first = target.get();
    pinbell_cq* second = nullptr;
    ibv_wc completion{};
    {
        pinbell::CompletionQueue source(device, 128);
        second = source.get();
        target = std::move(source);
        CHECK_EQ(pinbell_poll(first, 1, &completion), -ENOENT);
    }
    CHECK_EQ(pinbell_poll(second, 1, &completion), 0);
    target = {};
    CHECK_EQ(pinbell_poll(second, 1, &completion), -ENOENT);
}

}  // namespace
}  // namespace api
