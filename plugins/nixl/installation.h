/* The NIXL that loaded us. Its plugin API version stayed at 1 while its layouts changed, so we
 * learn those from what its libraries export. */
#ifndef PLAIT_NIXL_INSTALLATION_H
#define PLAIT_NIXL_INSTALLATION_H

#include "failure.h"

#include <string_view>

namespace plait_nixl
{

/* What it finds is never unloaded. */
class Installation
{
  public:
    /* `code` is any address in NIXL's core library. */
    explicit Installation(const void *code);

    /* Each gives null for what NIXL does not export. */
    void *core_symbol(const char *name) const;
    void *plugin_symbol(const char *plugin, const char *name) const;

  private:
    std::string core_path;
};

/* The mangled name, or nothing if no symbol starts at `address`. */
std::string_view symbol_name(const void *address);
size_t symbol_size(const void *address);

inline bool ends_with(std::string_view text, std::string_view end)
{
    return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

/* To be thrown. `difference` follows "this NIXL". */
Failure mismatch(const std::string &difference);
/* Says that `what` is taken to be as nixl_abi.h has it. */
void warn_unchecked(const char *what);

} // namespace plait_nixl

#endif
