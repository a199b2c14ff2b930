/* Stands for a release of NIXL that is yet to come, as its core and as its POSIX plugin. It has the
 * names that the real one exports, and each macro changes one thing from NIXL 1.5. */
#include <cstdint>
#include <cstdio>
#include <dlfcn.h>
#include <string>
#include <unordered_map>
#include <vector>

using std::string;
using Parameters = std::unordered_map<string, string>;

enum nixl_mem_t {
    DRAM_SEG,
    VRAM_SEG
};
#ifdef SWAPPED_OPERATIONS
enum nixl_xfer_op_t {
    WRITE,
    READ
};
#else
enum nixl_xfer_op_t {
    READ,
    WRITE
};
#endif
enum nixl_status_t {
    IN_PROGRESS = 1,
    SUCCESS = 0,
    BACKEND = -3,
    DISCONNECT = -10
};

namespace nixlEnumStrings
{
string memTypeStr(const nixl_mem_t &memory)
{
    return memory == DRAM_SEG ? "DRAM_SEG" : "VRAM_SEG";
}

string xferOpStr(const nixl_xfer_op_t &operation)
{
    return operation == READ ? "READ" : "WRITE";
}

string statusStr(const nixl_status_t &status)
{
    if (status >= 0)
        return status == SUCCESS ? "NIXL_SUCCESS" : "NIXL_IN_PROG";
    return status == BACKEND ? "NIXL_ERR_BACKEND" : "NIXL_ERR_REMOTE_DISCONNECT";
}
} // namespace nixlEnumStrings

struct nixlBackendMD;
struct nixlBackendReqH;

struct nixlBlobDesc {
    nixlBlobDesc(const uintptr_t &start, const size_t &size, const uint64_t &id,
                 const string &text);
#ifdef LENGTH_FIRST
    size_t length;
    uintptr_t address;
#else
    uintptr_t address;
    size_t length;
#endif
    uint64_t device;
    string data;
};

nixlBlobDesc::nixlBlobDesc(const uintptr_t &start, const size_t &size, const uint64_t &id,
                           const string &text)
    : device(id), data(text)
{
    address = start;
    length = size;
}

struct nixlMetaDesc {
    uintptr_t address;
    size_t length;
    uint64_t device;
    nixlBackendMD *region;
#ifdef LONGER_DESCRIPTOR
    size_t stride;
#endif
};

template <typename Descriptor> struct nixlDescList {
    nixlDescList(const nixl_mem_t &kind, const int &count) : memory(kind), descriptors(count)
    {
    }
    virtual ~nixlDescList() = default;
    nixl_mem_t memory;
    std::vector<Descriptor> descriptors;
};
template struct nixlDescList<nixlMetaDesc>;
using List = nixlDescList<nixlMetaDesc>;

struct nixlBackendOptionalArgs {
#ifdef FLAG_FIRST
    uint64_t flags = 1;
#endif
    string notification = "done";
    bool has_notification = true;
};

struct nixlBackendInitParams {
    string agent = "an agent with a long name";
    string type = "PLAIT";
#ifdef MOVED_PARAMETERS
    uint64_t delay = 100;
#endif
    const Parameters *parameters;
};

#ifdef MEMORY_BY_REFERENCE
using Memories = const std::vector<nixl_mem_t> &;
#else
using Memories = std::vector<nixl_mem_t>;
#endif
#ifdef OTHER_ARGUMENTS
#define MORE , int = 0
#else
#define MORE
#endif
#ifdef NEW_REQUIRED
#define NEW_FUNCTION(END) virtual int flush() END
#else
#define NEW_FUNCTION(END)
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): END is the end of a declaration */
/* clang-format off */
#define TRANSFER const nixl_xfer_op_t &, const List &, const List &, const string &, \
                 nixlBackendReqH *&, const nixlBackendOptionalArgs *
#define REQUIRED(END) \
    virtual bool supportsRemote() const END \
    virtual bool supportsLocal() const END \
    virtual bool supportsNotif() const END \
    NEW_FUNCTION(END) \
    virtual int registerMem(const nixlBlobDesc &, const nixl_mem_t &, nixlBackendMD *&) END \
    virtual int deregisterMem(nixlBackendMD *) END \
    virtual int connect(const string &) END \
    virtual int disconnect(const string &) END \
    virtual int unloadMD(nixlBackendMD *) END \
    virtual int prepXfer(TRANSFER) const END \
    virtual int postXfer(TRANSFER) const END \
    virtual int checkXfer(nixlBackendReqH *) const END \
    virtual int releaseReqH(nixlBackendReqH *) const END
#define PURE = 0;
#define FAILS { return BACKEND; }
#define DOES_NOTHING override { return 0; }

/* Even with no macro, the functions are in another order, some are gone, and one is new. */
struct nixlBackendEngine {
    virtual ~nixlBackendEngine() = default;
#ifdef ONE_HIDDEN
    [[gnu::visibility("hidden")]]
#endif
    virtual int getPriority() const { return supportsRemote() ? 7 : 0; }
    virtual int genNotif(const string &, const string & MORE) const FAILS
    virtual int getNotifs(std::vector<std::pair<string, string>> &) FAILS
    REQUIRED(PURE)
    virtual Memories getSupportedMems() const = 0;
    virtual int getPublicData(const nixlBackendMD *, string &) const FAILS
    virtual int getConnInfo(string &) const FAILS
    virtual int loadRemoteConnInfo(const string &, const string &) FAILS
    virtual int loadRemoteMD(const nixlBlobDesc &, const nixl_mem_t &, const string &,
                             nixlBackendMD *&) FAILS
    virtual int loadLocalMD(nixlBackendMD *, nixlBackendMD *&) FAILS

#ifdef MOVED_TYPE
    uint64_t id = 1;
#endif
    string type;
    Parameters parameters;
    uint64_t newer[30] = {};
    bool failed = false;
};
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

struct nixlPosixEngine : nixlBackendEngine {
    REQUIRED(DOES_NOTHING)
    Memories getSupportedMems() const override
    {
        static const std::vector<nixl_mem_t> memories = {DRAM_SEG};
        return memories;
    }
};

nixlBackendEngine *create(const nixlBackendInitParams *given)
{
    auto *engine = new nixlPosixEngine;
    engine->type = given->type;
    engine->parameters = *given->parameters;
    return engine;
}

void destroy(nixlBackendEngine *engine)
{
    delete engine;
}

struct Plugin {
    int api_version = 1;
    nixlBackendEngine *(*create_engine)(const nixlBackendInitParams *) = create;
    void (*destroy_engine)(nixlBackendEngine *) = destroy;
};

extern "C" [[gnu::visibility("default")]] Plugin *nixl_plugin_init()
{
    static Plugin plugin;
    return &plugin;
}

/* Has the plugin copy the first half of a text over the second, and prints what came of it. */
extern "C" [[gnu::visibility("default")]] int copy_through(const char *path)
{
    void *entry = dlsym(dlopen(path, RTLD_NOW), "nixl_plugin_init");
    const Plugin *plugin = reinterpret_cast<Plugin *(*)()>(entry)();
    Parameters parameters = {{"bind", "127.0.0.1:0"}};
    nixlBackendInitParams given;
    given.parameters = &parameters;
    nixlBackendEngine *engine = plugin ? plugin->create_engine(&given) : nullptr;
    if (!engine || engine->failed)
        return 1;

    char text[] = "plait.....";
    auto start = reinterpret_cast<uintptr_t>(text);
    nixlBackendMD *region = nullptr;
    engine->registerMem({start, 10, 0, ""}, DRAM_SEG, region);
    List source(DRAM_SEG, 0);
    List target(DRAM_SEG, 0);
    source.descriptors.push_back({start, 5, 0, region});
    target.descriptors.push_back({start + 5, 5, 0, region});
    nixlBackendReqH *request = nullptr;
    nixlBackendOptionalArgs options;
    engine->prepXfer(WRITE, source, target, given.agent, request, &options);
    int status = engine->postXfer(WRITE, source, target, given.agent, request, &options);
    while (status == IN_PROGRESS)
        status = engine->checkXfer(request);
    std::vector<std::pair<string, string>> notifications;
    while (status == SUCCESS && notifications.empty())
        status = engine->getNotifs(notifications);
    if (status == SUCCESS)
        printf("%s %s %d\n", text, notifications[0].second.c_str(), engine->getPriority());
    engine->releaseReqH(request);
    engine->deregisterMem(region);
    plugin->destroy_engine(engine);
    return status != SUCCESS;
}
