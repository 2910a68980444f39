// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The generic netlink family that reports the counters of each active domain. */
#include <linux/cred.h>
#include <linux/module.h>
#include <net/genetlink.h>

#include "netlink.h"

/*
 * Indexed by id. A domain is unregistered before it is freed, so xa_lock()
 * keeps an entry valid.
 */
static DEFINE_XARRAY_FLAGS(domains, XA_FLAGS_ACCOUNT);
static atomic_long_t last_domain_id;

static struct genl_family family;

static const u16 counter_attributes[PINBELL_COUNTERS] = {
	[PINBELL_COPIES] = PINBELL_ATTR_COPIES,
	[PINBELL_COPIED_BYTES] = PINBELL_ATTR_COPIED_BYTES,
	[PINBELL_RINGS] = PINBELL_ATTR_RINGS,
	[PINBELL_FAULTS] = PINBELL_ATTR_FAULTS,
	[PINBELL_SCRATCH_FAULTS] = PINBELL_ATTR_SCRATCH_FAULTS,
	[PINBELL_REGIONS] = PINBELL_ATTR_REGIONS,
	[PINBELL_PINNED_BYTES] = PINBELL_ATTR_PINNED_BYTES,
	[PINBELL_FAILED_PINS] = PINBELL_ATTR_FAILED_PINS,
	[PINBELL_GRANTS] = PINBELL_ATTR_GRANTS,
	[PINBELL_DOORBELLS] = PINBELL_ATTR_DOORBELLS,
};

int pinbell_netlink_register(struct pinbell_domain *domain)
{
	domain->id = atomic_long_inc_return(&last_domain_id);
	return xa_insert(&domains, domain->id, domain, PINBELL_GFP);
}

void pinbell_netlink_unregister(struct pinbell_domain *domain)
{
	xa_erase(&domains, domain->id);
}

/* Returns a reference to the first domain whose id is at least @id, or NULL. */
static struct pinbell_domain *get_next_domain(unsigned long id)
{
	struct pinbell_domain *domain;

	xa_lock(&domains);
	domain = xa_find(&domains, &id, ULONG_MAX, XA_PRESENT);
	if (domain)
		pinbell_domain_get(domain);
	xa_unlock(&domains);
	return domain;
}

static int put_attributes(struct sk_buff *reply, struct pinbell_domain *domain)
{
	size_t i;

	if (nla_put_u64_64bit(reply, PINBELL_ATTR_ID, domain->id, PINBELL_ATTR_PAD) ||
	    nla_put_u32(reply, PINBELL_ATTR_PID, pid_vnr(domain->pid)) ||
	    nla_put_u32(reply, PINBELL_ATTR_UID,
			from_kuid_munged(current_user_ns(), domain->uid)))
		return -EMSGSIZE;

	for (i = 0; i < PINBELL_COUNTERS; i++) {
		if (nla_put_u64_64bit(reply, counter_attributes[i],
				      atomic64_read(&domain->counters[i]), PINBELL_ATTR_PAD))
			return -EMSGSIZE;
	}
	return 0;
}

static int put_domain(struct sk_buff *reply, struct netlink_callback *dump,
		      struct pinbell_domain *domain)
{
	void *header = genlmsg_put(reply, NETLINK_CB(dump->skb).portid, dump->nlh->nlmsg_seq,
				   &family, NLM_F_MULTI, PINBELL_CMD_GET_DOMAINS);

	if (!header)
		return -EMSGSIZE;
	if (put_attributes(reply, domain)) {
		genlmsg_cancel(reply, header);
		return -EMSGSIZE;
	}
	genlmsg_end(reply, header);
	return 0;
}

static bool is_domain_visible(const struct sk_buff *request, const struct pinbell_domain *domain)
{
	return uid_eq(NETLINK_CB(request).creds.uid, domain->uid) ||
	       netlink_capable(request, CAP_SYS_ADMIN);
}

/* Fills one reply. dump->args[0] is the domain id at which the dump resumes. */
static int dump_domains(struct sk_buff *reply, struct netlink_callback *dump)
{
	struct pinbell_domain *domain;
	int err = 0;

	while (!err && (domain = get_next_domain(dump->args[0]))) {
		if (is_domain_visible(dump->skb, domain))
			err = put_domain(reply, dump, domain);
		if (!err)
			dump->args[0] = domain->id + 1;
		pinbell_domain_put(domain);
		cond_resched();
	}
	return reply->len ?: err;
}

static const struct genl_ops commands[] = {
	{ .cmd = PINBELL_CMD_GET_DOMAINS, .dumpit = dump_domains },
};

static struct genl_family family __ro_after_init = {
	.name = PINBELL_GENL_NAME,
	.version = PINBELL_GENL_VERSION,
	.netnsok = true,
	.parallel_ops = true,
	.module = THIS_MODULE,
	.ops = commands,
	.n_ops = ARRAY_SIZE(commands),
};

int __init pinbell_netlink_init(void)
{
	return genl_register_family(&family);
}

void pinbell_netlink_exit(void)
{
	genl_unregister_family(&family);
	xa_destroy(&domains);
}
