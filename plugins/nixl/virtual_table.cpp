/* Tables and names are laid out by the Itanium C++ ABI, which every compiler for Linux follows. */
#include "virtual_table.h"

#include <algorithm>
#include <cstring>
#include <cxxabi.h>
#include <memory>

namespace plait_nixl
{
namespace
{

#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define TRANSFER                                                                                   \
    "RK14nixl_xfer_op_tRK12nixlDescListI12nixlMetaDescES7_RK" STRING                               \
    "RP15nixlBackendReqHPK23nixlBackendOptionalArgs"

/* NIXL's mangled name and arguments for each of nixl_abi::Backend's functions, in our order. Those
 * that we leave to NIXL are empty. */
/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
constexpr std::string_view signatures[] = {
    "14supportsRemoteEv",
    "13supportsLocalEv",
    "13supportsNotifEv",
    "16getSupportedMemsEv",
    "11registerMemERK12nixlBlobDescRK10nixl_mem_tRP13nixlBackendMD",
    "13deregisterMemEP13nixlBackendMD",
    "7connectERK" STRING,
    "10disconnectERK" STRING,
    "8unloadMDEP13nixlBackendMD",
    "8prepXferE" TRANSFER,
    "8postXferE" TRANSFER,
    "9checkXferEP15nixlBackendReqH",
    "11releaseReqHEP15nixlBackendReqH",
    "",
    "",
    "",
    "13getPublicDataEPK13nixlBackendMDR" STRING,
    "11getConnInfoER" STRING,
    "18loadRemoteConnInfoERK" STRING "S7_",
    "12loadRemoteMDERK12nixlBlobDescRK10nixl_mem_tRK" STRING "RP13nixlBackendMD",
    "11loadLocalMDEP13nixlBackendMDRS1_",
    "9getNotifsERSt6vectorISt4pairI" STRING "S7_ESaIS8_EE",
    "8genNotifERK" STRING "S7_",
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

/* nixl_abi::Backend ends with two more that we leave to NIXL. */
constexpr size_t our_functions = std::size(signatures) + 2;

/* An object points past its table's offset and type, at the two destructors. */
constexpr size_t header_entries = 2;
constexpr size_t destructor_entries = 2;
constexpr size_t first_function = header_entries + destructor_entries;

/* POSIX comes first, since loading it starts nothing. */
constexpr std::pair<const char *, const char *> engines[] = {{"POSIX", "_ZTV15nixlPosixEngine"},
                                                             {"UCX", "_ZTV13nixlUcxEngine"}};

int position_of(std::string_view symbol)
{
    for (size_t i = 0; i < std::size(signatures); i++)
        if (!signatures[i].empty() && ends_with(symbol, signatures[i]))
            return static_cast<int>(i);
    return -1;
}

/* As source code has it, without the class. */
std::string readable(const std::string &symbol)
{
    std::unique_ptr<char, void (*)(void *)> text(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), free);
    if (!text || !strstr(text.get(), "::"))
        return symbol;
    return strstr(text.get(), "::") + 2;
}

void **functions_of(const void *object)
{
    void **table = nullptr;
    memcpy(&table, object, sizeof table);
    return table + destructor_entries;
}

} // namespace

VirtualTable::VirtualTable(const Installation &nixl)
{
    void **base = nullptr;
    void **derived = nullptr;
    for (const auto &[plugin, name] : engines) {
        base = static_cast<void **>(nixl.plugin_symbol(plugin, "_ZTV17nixlBackendEngine"));
        derived = static_cast<void **>(nixl.plugin_symbol(plugin, name));
        if (base && derived)
            break;
    }
    for (size_t i = first_function; base && derived && i < symbol_size(base) / sizeof *base; i++) {
        /* Only an engine's table names a pure function. */
        bool is_pure = !base[i] || symbol_name(base[i]) == "__cxa_pure_virtual";
        Slot slot{symbol_name(base[i]), base[i], -1};
        if (is_pure)
            slot = {symbol_name(derived[i]), nullptr, -1};
        slot.ours = position_of(slot.symbol);
        slots.push_back(slot);
    }
    auto is_nameless = [](const Slot &slot) { return slot.symbol.empty(); };
    if (slots.empty() || std::any_of(slots.begin(), slots.end(), is_nameless)) {
        /* Our own table will then serve as it is, which the names that we have must bear out. */
        for (size_t i = 0; i < slots.size(); i++)
            if (i >= our_functions || (slots[i].ours >= 0 && size_t(slots[i].ours) != i))
                throw mismatch("has other virtual functions, and does not name them all");
        slots.clear();
        warn_unchecked("the virtual functions of its backends");
        return;
    }

    if (!ends_with(symbol_name(derived[first_function - 1]), "D0Ev"))
        throw mismatch("has a virtual function before its backends' destructor");
    for (const Slot &slot : slots)
        if (slot.ours < 0 && !slot.nixl_default)
            throw mismatch("requires " + readable(std::string(slot.symbol)));
    for (std::string_view signature : signatures) {
        auto matches = [&](const Slot &slot) { return ends_with(slot.symbol, signature); };
        if (std::none_of(slots.begin(), slots.end(), matches))
            throw mismatch("has no " + readable("_ZN6engine" + std::string(signature)));
    }
}

void VirtualTable::install(nixl_abi::Backend *backend)
{
    if (slots.empty())
        return;
    std::call_once(filled, [&] {
        void **ours = functions_of(backend);
        table.assign(ours - first_function, ours);
        for (const Slot &slot : slots)
            table.push_back(slot.ours < 0 ? slot.nixl_default : ours[slot.ours]);
    });
    void **start = table.data() + header_entries;
    memcpy(static_cast<void *>(backend), &start, sizeof start);
}

void *VirtualTable::function_of(const void *engine, std::string_view signature) const
{
    for (size_t i = 0; i < slots.size(); i++)
        if (ends_with(slots[i].symbol, signature))
            return functions_of(engine)[i];
    return nullptr;
}

} // namespace plait_nixl
