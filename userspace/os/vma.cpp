#include "os/vma.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "os/descriptor.hpp"

namespace pinbell::os {
namespace {

constexpr const char* maps_path = "/proc/thread-self/maps";

/// The argument of PROCMAP_QUERY, which older headers lack.
struct VmaQuery {
    enum Flag : uint64_t { readable = 1, writable = 2, shared = 8, covering_or_next = 16 };

    uint64_t size = sizeof(VmaQuery);
    uint64_t query_flags = covering_or_next;
    uint64_t address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name_address, build_id_address;
};

/// Returns false if the kernel cannot answer for `address`, which is advanced past each VMA.
bool query_vmas(const Descriptor& maps, uint64_t& address, const std::function<bool(Vma&)>& visit) {
    for (std::array<char, PATH_MAX> name;;) {
        name[0] = '\0';
        VmaQuery query{.address = address,
                       .name_size = name.size(),
                       .name_address = reinterpret_cast<uintptr_t>(name.data())};
        if (ioctl(maps.get(), _IOWR('f', 17, VmaQuery), &query) < 0) return errno == ENOENT;
        Vma vma{query.start,
                query.end,
                (query.flags & VmaQuery::readable) != 0,
                (query.flags & VmaQuery::writable) != 0,
                (query.flags & VmaQuery::shared) != 0,
                {{makedev(query.major, query.minor), query.inode}, query.offset, name.data()}};
        address = query.end;
        if (!visit(vma)) return true;
    }
}

Vma parse_vma(const std::string& line) {
    Vma vma;
    std::istringstream fields(line);
    fields.exceptions(std::ios::badbit);
    std::string permissions;  // "rwxs"
    char separator = 0;
    unsigned major = 0;
    unsigned minor = 0;
    fields >> std::hex >> vma.start >> separator >> vma.end >> permissions >> vma.file.offset >>
        major >> separator >> minor >> std::dec >> vma.file.identity.inode >> std::ws;
    std::getline(fields, vma.file.path);
    vma.file.identity.device = makedev(major, minor);
    vma.is_readable = permissions.contains('r');
    vma.is_writable = permissions.contains('w');
    vma.is_shared = permissions.contains('s');
    return vma;
}

bool ends_at_or_before(const std::string& line, uint64_t address) {
    return std::strtoull(line.c_str() + line.find('-') + 1, nullptr, 16) <= address;
}

void parse_vmas(uint64_t address, const std::function<bool(Vma&)>& visit) {
    std::array<char, 1024> buffer;  // small, so the kernel formats few unneeded lines
    std::ifstream maps;
    maps.rdbuf()->pubsetbuf(buffer.data(), buffer.size());
    maps.open(maps_path);
    if (!maps) throw_errno("read /proc/self/maps");
    maps.exceptions(std::ios::badbit);  // or bad_alloc would be mistaken for EOF
    for (std::string line; std::getline(maps, line);) {
        if (ends_at_or_before(line, address)) continue;
        if (Vma vma = parse_vma(line); !visit(vma)) return;
    }
}

}  // namespace

bool for_each_vma(uint64_t address, const std::function<bool(Vma&)>& visit) {
    {
        const auto maps =
            Descriptor::try_create([] { return open(maps_path, O_RDONLY | O_CLOEXEC); });
        if (!maps && errno == ENOENT) return false;
        if (!maps) throw_errno("read /proc/self/maps");
        if (query_vmas(maps, address, visit)) return true;
    }
    parse_vmas(address, visit);
    return true;
}

}  // namespace pinbell::os
