#include "installation.h"

#include <dlfcn.h>
#include <link.h>

namespace plait_nixl
{
namespace
{

void *symbol_in(const std::string &path, int flags, const char *name)
{
    void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NODELETE | flags);
    if (!library)
        return nullptr;
    void *symbol = dlsym(library, name);
    dlclose(library);
    return symbol;
}

} // namespace

Installation::Installation(const void *code)
{
    Dl_info library;
    if (dladdr(code, &library))
        core_path = library.dli_fname;
}

void *Installation::core_symbol(const char *name) const
{
    return symbol_in(core_path, RTLD_NOLOAD, name);
}

void *Installation::plugin_symbol(const char *plugin, const char *name) const
{
    size_t slash = core_path.rfind('/');
    if (slash == core_path.npos)
        return nullptr;
    return symbol_in(core_path.substr(0, slash) + "/plugins/libplugin_" + plugin + ".so", 0, name);
}

std::string_view symbol_name(const void *address)
{
    Dl_info symbol;
    if (!dladdr(address, &symbol) || symbol.dli_saddr != address || !symbol.dli_sname)
        return {};
    return symbol.dli_sname;
}

size_t symbol_size(const void *address)
{
    Dl_info symbol;
    void *entry = nullptr;
    if (!dladdr1(address, &symbol, &entry, RTLD_DL_SYMENT) || !entry)
        return 0;
    return static_cast<const ElfW(Sym) *>(entry)->st_size;
}

Failure mismatch(const std::string &difference)
{
    return {Status::unsupported, "the backend PLAIT cannot serve this NIXL, which " + difference +
                                     "; use a newer Plait, or a NIXL from 0.9 to 1.5"};
}

void warn_unchecked(const char *what)
{
    std::string text = "this NIXL does not export enough to check ";
    Log().warning((text + what + ", so the backend PLAIT assumes those of NIXL 1.5").c_str());
}

} // namespace plait_nixl
