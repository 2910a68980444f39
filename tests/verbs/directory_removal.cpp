// PINBELL_DIR is removed under running processes, as logind does to /dev/shm at logout.
#include <cstdlib>
#include <filesystem>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

class PrivateDirectory {
public:
    PrivateDirectory() {
        skip_unless_pinbell("other devices have no PINBELL_DIR");
        if (harness::are_peers_isolated()) harness::skip_test("the directory is a mount point");
        CHECK_OK(mkdtemp(parent_.data()));
        CHECK_OK(setenv("PINBELL_DIR", (parent_ + "/peers").c_str(), 1));
    }
    ~PrivateDirectory() { std::filesystem::remove_all(parent_); }
    PrivateDirectory(const PrivateDirectory&) = delete;
    PrivateDirectory& operator=(const PrivateDirectory&) = delete;

    void remove() const { CHECK_LT(1, std::filesystem::remove_all(parent_ + "/peers")); }

private:
    std::string parent_ = "/dev/shm/pinbell-test.XXXXXX";
};

TEST(directory_removal, process_stays_reachable_at_same_address) {
    const PrivateDirectory directory;
    RemoteEndpoint remote;
    directory.remove();
    const Endpoint local;
    CHECK_EQ(local.qp.address.lid, remote.qp.address.lid);
    CHECK(is_same_gid(local.qp.address.gid, remote.qp.address.gid));
    connect(local, remote);
    expect_traffic_succeeds(local, remote);
}

TEST(directory_removal, multicast_membership_is_preserved) {
    constexpr ibv_gid group{.raw = {0xff, 0x0e, 1}};
    constexpr std::uint16_t group_lid = 0xc001;
    const PrivateDirectory directory;
    RemoteEndpoint remote(ud_config);
    remote.connect({});
    remote.run_task([=](Endpoint& endpoint) {
        CHECK_EQ(ibv_attach_mcast(endpoint.qp.raw, &group, group_lid), 0);
    });
    remote.post_recv(remote.memory);
    directory.remove();
    Endpoint local(ud_config);
    local.qp.connect({});
    const QpAddress address{
        .lid = group_lid, .gid = group, .qp_number = 0xffffff, .qkey = remote.qp.address.qkey};
    local.qp.post_and_wait(
        make_send(local.memory.get_word())
            .set_destination(local.create_destination(address, Addressing::both)));
    remote.expect_completion();
    remote.run_task([=](Endpoint& endpoint) {
        CHECK_EQ(ibv_detach_mcast(endpoint.qp.raw, &group, group_lid), 0);
    });
}

}  // namespace
}  // namespace sanity
