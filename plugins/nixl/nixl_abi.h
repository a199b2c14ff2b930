/* What NIXL and a backend pass to each other. NIXL's wheels have no headers, so these declarations
 * are our own. layout.cpp checks the data against the NIXL that loads us, and virtual_table.cpp
 * puts the functions in its order; they are declared in that of NIXL 1.0 to 1.5. */
#ifndef PLAIT_NIXL_ABI_H
#define PLAIT_NIXL_ABI_H

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#if !defined(__GLIBCXX__) || !_GLIBCXX_USE_CXX11_ABI || defined(_GLIBCXX_DEBUG)
#error "NIXL passes the strings and containers of libstdc++, in its default layout"
#endif

namespace nixl_abi
{

enum class Status : int {
    in_progress = 1,
    success = 0,
    not_posted = -1,
    invalid_parameter = -2,
    backend = -3,
    not_found = -4,
    not_allowed = -6,
    repost_active = -7,
    unsupported = -9,
    remote_disconnect = -10, /* makes NIXL forget the peer */
    cancelled = -11,
};

enum class Memory : int {
    dram,
    vram
};

enum class Operation : int {
    read,
    write
};

using Parameters = std::unordered_map<std::string, std::string>;
using Notifications = std::vector<std::pair<std::string, std::string>>;

/* NIXL takes these for pointers, but only keeps them and hands them back. */
enum class RegionId : uintptr_t {
};
class Request;

struct Registration {
    uintptr_t address;
    size_t length;
    uint64_t device;
    std::string public_data;
};

struct Descriptor {
    uintptr_t address;
    size_t length;
    uint64_t device;
    RegionId region;
};

struct DescriptorList {
    const void *virtual_table;
    Memory memory;
    std::vector<Descriptor> descriptors;
};

/* This and the next go on with members that we do not read. */
struct PostOptions {
    std::string notification;
    bool has_notification;
};

struct Creation {
    std::string agent_name;
    std::string backend_name;
    const Parameters *parameters;
};

class Backend
{
  public:
    explicit Backend(const Creation &creation)
        : backend_name(creation.backend_name), parameters(*creation.parameters)
    {
    }
    virtual ~Backend() = default;

    virtual bool supports_remote() const = 0;
    virtual bool supports_local() const = 0;
    virtual bool supports_notifications() const = 0;
    virtual std::vector<Memory> supported_memory() const = 0;
    virtual Status register_memory(const Registration &range, const Memory &memory,
                                   RegionId &region) = 0;
    virtual Status deregister_memory(RegionId region) = 0;
    virtual Status connect(const std::string &peer_name) = 0;
    virtual Status disconnect(const std::string &peer_name) = 0;
    virtual Status unload_region(RegionId region) = 0;
    virtual Status prepare(const Operation &operation, const DescriptorList &local,
                           const DescriptorList &remote, const std::string &peer_name,
                           Request *&request, const PostOptions *options) = 0;
    virtual Status post(const Operation &operation, const DescriptorList &local,
                        const DescriptorList &remote, const std::string &peer_name,
                        Request *&request, const PostOptions *options) = 0;
    virtual Status check(Request *request) = 0;
    virtual Status release(Request *request) = 0;

    /* The calls that we do not support are declared without the arguments that they ignore. */
    virtual Status prepare_remote_view()
    {
        return Status::unsupported;
    }
    virtual Status prepare_local_view()
    {
        return Status::unsupported;
    }
    virtual void release_view()
    {
    }

    virtual Status export_region(RegionId region, std::string &public_data) = 0;
    virtual Status export_contact(std::string &contact) = 0;
    virtual Status load_contact(const std::string &peer_name, const std::string &contact) = 0;
    virtual Status load_remote_region(const Registration &range, const Memory &memory,
                                      const std::string &peer_name, RegionId &region) = 0;
    virtual Status load_local_region(RegionId registered, RegionId &region) = 0;
    virtual Status take_notifications(Notifications &notifications) = 0;
    virtual Status notify(const std::string &peer_name, const std::string &message) = 0;

    virtual Status query_memory()
    {
        return Status::unsupported;
    }
    virtual Status estimate_cost()
    {
        return Status::unsupported;
    }

    /* NIXL reads these directly. */
    const std::string backend_name;
    const Parameters parameters;
    /* Zero is right for the rest, in any order: no error at the start, no telemetry, a free lock.
     */
    char zeros[512] = {};
};

struct Plugin {
    int api_version;
    Backend *(*create)(const Creation *creation);
    void (*destroy)(Backend *backend);
    const char *(*name)();
    const char *(*version)();
    Parameters (*parameters)();
    std::vector<Memory> (*memory)();
    void *optional_calls[16]; /* null, for a NIXL that has more */
};

#ifdef __x86_64__
static_assert(sizeof(Descriptor) == 32 && sizeof(DescriptorList) == 40);
#endif

} // namespace nixl_abi

#endif
