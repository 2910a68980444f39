/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_NETLINK_H
#define PINBELL_NETLINK_H

#include "domain.h"

int pinbell_netlink_register(struct pinbell_domain *domain);
void pinbell_netlink_unregister(struct pinbell_domain *domain);
int pinbell_netlink_init(void);
void pinbell_netlink_exit(void);

#endif /* PINBELL_NETLINK_H */
