#include "os/socket_directory.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "link/multicast_table.hpp"
#include "link/segment_layout.hpp"
#include "os/socket.hpp"

namespace os = pinbell::os;
namespace fs = std::filesystem;

namespace {

class SocketDirectoryTest : public testing::Test {
protected:
    ~SocketDirectoryTest() override { fs::remove_all(root); }

    static std::string make_root() {
        std::string pattern = "/tmp/pinbell-unit.XXXXXX";
        EXPECT_NE(mkdtemp(pattern.data()), nullptr);
        return pattern;
    }

    const std::string root = make_root();
};

}  // namespace

TEST_F(SocketDirectoryTest, IsCreatedPrivateWithUniqueIdentity) {
    const os::SocketDirectory first(root + "/a");
    EXPECT_EQ(fs::status(root + "/a").permissions(), fs::perms::owner_all);
    EXPECT_EQ(first.get_identity(), os::SocketDirectory(root + "/./a/").get_identity());
    EXPECT_NE(first.get_identity(), os::SocketDirectory(root + "/b").get_identity());
}

TEST_F(SocketDirectoryTest, RejectsDirectoryWritableByOthers) {
    fs::permissions(root, fs::perms::all);
    EXPECT_THROW(os::SocketDirectory{root}, os::Error);
}

TEST_F(SocketDirectoryTest, WorksUnderAPathTooLongForASocket) {
    const os::SocketDirectory directory(root + "/" + std::string(200, 'x'));
    const os::SocketDirectory::ProcessSocket process_socket(directory, 10);
    EXPECT_TRUE(directory.connect(process_socket.get_process_index()));
}

TEST_F(SocketDirectoryTest, AssignsEachProcessIndexExclusively) {
    const os::SocketDirectory directory(root);
    const os::SocketDirectory::ProcessSocket first(directory, 3);
    {
        const os::SocketDirectory::ProcessSocket second(directory, 3);
        EXPECT_EQ(first.get_process_index() + second.get_process_index(), 3U);
        EXPECT_THROW(os::SocketDirectory::ProcessSocket(directory, 3), os::Error);
    }
    EXPECT_FALSE(directory.connect(3 - first.get_process_index()));
    EXPECT_NO_THROW(os::SocketDirectory::ProcessSocket(directory, 3));
}

TEST_F(SocketDirectoryTest, RemovesOnlySocketsOfDeadProcesses) {
    os::listen_unix(root + "/1.pinbell");
    os::listen_unix(root + "/other.sock");
    std::ofstream(root + "/notes.pinbell") << "not a socket";
    const os::SocketDirectory directory(root);
    EXPECT_EQ(os::SocketDirectory::ProcessSocket(directory, 2).get_process_index(), 1U);
    EXPECT_TRUE(fs::exists(root + "/other.sock"));
    EXPECT_TRUE(fs::exists(root + "/notes.pinbell"));
}

TEST_F(SocketDirectoryTest, MulticastJoinRemovesMembershipsOfDeadProcess) {
    constexpr ibv_gid old_group{.raw = {0xff, 1}};
    constexpr ibv_gid new_group{.raw = {0xff, 2}};
    const os::SocketDirectory directory(root);
    pinbell::link::MulticastTable multicast_table(directory);
    const auto list_members = [&](const ibv_gid& group) {
        pinbell::link::MulticastTable::MemberList members;
        multicast_table.update_members(group, members);
        return members.qp_numbers;
    };
    const os::SocketDirectory::ProcessSocket live_socket(directory, 3);
    const uint32_t member = live_socket.get_process_index() << pinbell::link::endpoint_bits;
    {
        const os::SocketDirectory::ProcessSocket exited_socket(directory, 3);
        multicast_table.add_member(old_group, exited_socket.get_process_index()
                                                  << pinbell::link::endpoint_bits);
        multicast_table.add_member(old_group, member);
        EXPECT_EQ(list_members(old_group).size(), 2U);
    }
    multicast_table.add_member(new_group, member);
    EXPECT_EQ(list_members(old_group), std::vector{member});
}
