#include "link/handshake.h"

#include "link/wire.h"

void hello_write(struct writer *out, const struct hello *hello)
{
    write_u8(out, hello->express);
    write_u8(out, hello->plaintext);
    write_u8(out, hello->index);
    write_bytes(out, &hello->initiator, ID_SIZE);
    write_bytes(out, &hello->link, ID_SIZE);
    write_bytes(out, &hello->kernel, ID_SIZE);
    write_u32(out, hello->features);
    write_u64(out, hello->generation);
    write_u64(out, hello->channel_id);
    /* Padded, so that its length does not show. */
    write_bytes(out, hello->name, PLAIT_MAX_NAME);
    write_bytes(out, hello->return_address, PLAIT_ADDRESS_SIZE);
    write_bytes(out, hello->host_name, PLAIT_MAX_HOST);
}

void hello_read(struct reader *in, struct hello *hello)
{
    hello->express = read_u8(in) != 0;
    hello->plaintext = read_u8(in) != 0;
    hello->index = read_u8(in);
    read_bytes(in, &hello->initiator, ID_SIZE);
    read_bytes(in, &hello->link, ID_SIZE);
    read_bytes(in, &hello->kernel, ID_SIZE);
    hello->features = read_u32(in);
    hello->generation = read_u64(in);
    hello->channel_id = read_u64(in);
    read_bytes(in, hello->name, PLAIT_MAX_NAME);
    hello->name[PLAIT_MAX_NAME] = '\0';
    read_bytes(in, hello->return_address, PLAIT_ADDRESS_SIZE);
    read_bytes(in, hello->host_name, PLAIT_MAX_HOST);
    hello->host_name[PLAIT_MAX_HOST] = '\0';
}

void welcome_write(struct writer *out, const struct welcome *welcome)
{
    write_u8(out, status_to_wire(welcome->status));
    write_u32(out, welcome->features);
    write_u64(out, welcome->record_id);
    write_u8(out, welcome->through_own_nic);
    write_u8(out, welcome->same_kernel);
    write_u8(out, welcome->plaintext);
    write_bytes(out, welcome->seen_from.ip, sizeof welcome->seen_from.ip);
    write_u16(out, welcome->seen_from.port);
}

plait_status welcome_read(struct reader *in, bool plaintext, struct welcome *welcome,
                          struct error *error)
{
    welcome->status = status_from_wire(read_u8(in));
    welcome->features = read_u32(in);
    welcome->record_id = read_u64(in);
    welcome->through_own_nic = read_u8(in) != 0;
    welcome->same_kernel = read_u8(in) != 0;
    welcome->plaintext = read_u8(in) != 0;
    read_bytes(in, welcome->seen_from.ip, sizeof welcome->seen_from.ip);
    welcome->seen_from.port = read_u16(in);
    if (in->overrun)
        return fail(error, PLAIT_ERR_PROTOCOL, "a welcome is cut short");
    if (welcome->plaintext != plaintext)
        return fail(error, PLAIT_ERR_AUTH,
                    "only %s has encrypt=false; set PLAIT_ENCRYPT the same at both ends",
                    plaintext ? "this agent" : "the peer");
    if (welcome->status == PLAIT_ERR_BUSY)
        return fail(error, PLAIT_ERR_BUSY, "the peer has reached its limit of connections");
    if (welcome->status)
        return fail(error, PLAIT_ERR_UNREACHABLE, "the peer refused the channel: %s",
                    plait_status_name(welcome->status));
    return PLAIT_OK;
}
