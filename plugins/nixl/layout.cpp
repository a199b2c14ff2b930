#include "layout.h"

#include <cstddef>
#include <cstring>
#include <fcntl.h>
#include <memory>
#include <system_error>
#include <unistd.h>

namespace plait_nixl
{
namespace
{

using namespace nixl_abi;

/* For NIXL to build an object in, however much that has grown. */
template <typename Object> struct Room {
    alignas(std::max_align_t) unsigned char bytes[4096] = {};

    const Object &object() const
    {
        return *reinterpret_cast<const Object *>(bytes);
    }
};

template <typename Field> Field field_at(const void *object, size_t offset)
{
    Field field;
    memcpy(&field, static_cast<const char *>(object) + offset, sizeof field);
    return field;
}

/* The kernel answers a bad address with an error, where we would get a signal. */
bool is_readable(const void *address, size_t size)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
    bool readable = write(ends[1], address, size) == static_cast<ssize_t>(size);
    close(ends[0]);
    close(ends[1]);
    return readable;
}

/* A short string points into itself, and a long one holds its capacity in that place. */
bool is_string(const std::string &text)
{
    constexpr size_t inline_offset = 16;
    constexpr size_t inline_capacity = 15;
    const char *characters = field_at<const char *>(&text, 0);
    auto size = field_at<size_t>(&text, sizeof characters);
    if (characters == reinterpret_cast<const char *>(&text) + inline_offset)
        return size <= inline_capacity;
    auto capacity = field_at<size_t>(&text, inline_offset);
    return characters && size <= capacity && capacity > inline_capacity && capacity <= UINT32_MAX;
}

bool holds(const std::string &text, std::string_view expected)
{
    return is_string(text) && text.size() == expected.size() &&
           is_readable(text.data(), text.size()) && text == expected;
}

/* A map starts with a pointer to its buckets, and NIXL leaves its load factor alone. */
bool is_map(const Parameters *map)
{
    return is_readable(map, sizeof(Parameters)) && map->max_load_factor() == 1 &&
           map->size() <= map->bucket_count() &&
           is_readable(field_at<const void *>(map, 0), sizeof(void *));
}

template <typename Function> Function *find(const Installation &nixl, const char *symbol)
{
    return reinterpret_cast<Function *>(nixl.core_symbol(symbol));
}

void check_registration(const Installation &nixl)
{
    using Constructor =
        void(void *, const uintptr_t &, const size_t &, const uint64_t &, const std::string &);
    auto *construct = find<Constructor>(nixl, "_ZN12nixlBlobDescC1ERKmS1_S1_RKNSt7__cxx1112basic_"
                                              "stringIcSt11char_traitsIcESaIcEEE");
    if (!construct)
        return warn_unchecked("the members of nixlBlobDesc");
    Room<Registration> room;
    construct(room.bytes, 1, 2, 3, "short");
    const Registration &built = room.object();
    if (built.address != 1 || built.length != 2 || built.device != 3 ||
        !holds(built.public_data, "short"))
        throw mismatch("has other members in nixlBlobDesc");
}

/* A descriptor starts as a registration does, so its size leaves one place for its region. */
void check_list(const Installation &nixl)
{
    auto *construct = find<void(void *, const Memory &, const int &)>(
        nixl, "_ZN12nixlDescListI12nixlMetaDescEC1ERK10nixl_mem_tRKi");
    auto *destroy = find<void(void *)>(nixl, "_ZN12nixlDescListI12nixlMetaDescED1Ev");
    if (!construct || !destroy)
        return warn_unchecked("the members of nixlDescList");
    constexpr int count = 3;
    Room<DescriptorList> room;
    construct(room.bytes, Memory::vram, count);
    std::unique_ptr<void, void (*)(void *)> owner(room.bytes, destroy);
    const auto &descriptors = room.object().descriptors;
    auto start = field_at<uintptr_t>(&descriptors, 0);
    auto end = field_at<uintptr_t>(&descriptors, sizeof start);
    if (room.object().memory != Memory::vram || end - start != count * sizeof(Descriptor))
        throw mismatch("has other members in nixlDescList or nixlMetaDesc");
}

template <typename Value>
void check_names(const Installation &nixl, const char *symbol,
                 std::initializer_list<std::pair<Value, const char *>> expected)
{
    auto *name_of = find<std::string(const Value &)>(nixl, symbol);
    if (!name_of)
        return warn_unchecked("the values of its enumerations");
    for (const auto &[value, name] : expected)
        if (name_of(value) != name)
            throw mismatch(std::string("gives another value to ") + name);
}

/* Mangled names leave out what a function returns. One that returns no vector writes none. */
bool returns_vector(void *function, const Backend *engine)
{
    using Memories = std::vector<Memory>;
    Room<Memories> room;
    auto *call = reinterpret_cast<Memories (*)(const Backend *)>(function);
    auto *result = new (room.bytes) Memories(call(engine));
    if (result->empty() || !is_readable(result->data(), sizeof(Memory)))
        return false;
    result->~Memories();
    return true;
}

} // namespace

void check_descriptors(const Installation &nixl)
{
    check_registration(nixl);
    check_list(nixl);
}

void check_enumerations(const Installation &nixl)
{
    check_names<Memory>(nixl, "_ZN15nixlEnumStrings10memTypeStrB5cxx11ERK10nixl_mem_t",
                        {{Memory::dram, "DRAM_SEG"}, {Memory::vram, "VRAM_SEG"}});
    check_names<Operation>(nixl, "_ZN15nixlEnumStrings9xferOpStrB5cxx11ERK14nixl_xfer_op_t",
                           {{Operation::read, "READ"}, {Operation::write, "WRITE"}});
    check_names<Status>(nixl, "_ZN15nixlEnumStrings9statusStrB5cxx11ERK13nixl_status_t",
                        {{Status::in_progress, "NIXL_IN_PROG"},
                         {Status::success, "NIXL_SUCCESS"},
                         {Status::backend, "NIXL_ERR_BACKEND"},
                         {Status::remote_disconnect, "NIXL_ERR_REMOTE_DISCONNECT"}});
}

void check_creation(const Creation &creation)
{
    if (!holds(creation.backend_name, "PLAIT") || !is_string(creation.agent_name) ||
        !is_map(creation.parameters))
        throw mismatch("has other members in nixlBackendInitParams");
}

void check_engine(const Installation &nixl, const VirtualTable &table, const Creation &creation)
{
    const char *subject = "the members of nixlBackendEngine";
    auto *initialise =
        reinterpret_cast<Plugin *(*)()>(nixl.plugin_symbol("POSIX", "nixl_plugin_init"));
    const Plugin *plugin = initialise ? initialise() : nullptr;
    if (!plugin)
        return warn_unchecked(subject);
    std::string_view create = symbol_name(reinterpret_cast<void *>(plugin->create));
    std::string_view destroy = symbol_name(reinterpret_cast<void *>(plugin->destroy));
    if (create.empty() || destroy.empty())
        return warn_unchecked(subject);
    if (!ends_with(create, "PK21nixlBackendInitParams") ||
        !ends_with(destroy, "P17nixlBackendEngine"))
        throw mismatch("has other members in nixlBackendPlugin");

    std::unique_ptr<Backend, void (*)(Backend *)> engine(plugin->create(&creation),
                                                         plugin->destroy);
    if (!engine)
        return warn_unchecked(subject);
    if (!holds(engine->backend_name, "PLAIT") || !is_map(&engine->parameters))
        throw mismatch("has other members in nixlBackendEngine");
    void *supported_memory = table.function_of(engine.get(), "16getSupportedMemsEv");
    if (supported_memory && !returns_vector(supported_memory, engine.get()))
        throw mismatch("has another result for getSupportedMems()");
}

void check_post_options(const PostOptions &options)
{
    if (!is_string(options.notification) || field_at<uint8_t>(&options.has_notification, 0) > 1)
        throw mismatch("has other members in nixlBackendOptionalArgs");
}

} // namespace plait_nixl
