use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// The first simple command of `line`, masked.
fn masked(line: &str) -> String {
    let Some(Token::Words(words)) = script::split(line).and_then(|tokens| tokens.into_iter().next()) else {
        panic!("{line} is no command")
    };
    mask(&words).join(" ")
}

/// Each has `SECRET` where a password, a token or a header's value goes.
const WITH_SECRETS: &[&str] = &[
    "curl -H 'X-Pin: SECRET' web",
    "curl -H X-Pin:SECRET web",
    "curl -H X-Pin: SECRET web",
    "curl -HX-Pin:SECRET --header=X-Pin:SECRET --header X-Pin:SECRET web",
    "curl -sSH 'Authorization: Bearer SECRET' web",
    "curl -su me:SECRET -ume:SECRET --user me:SECRET --user=me:SECRET web",
    "curl -b SECRET -d SECRET -A SECRET -e SECRET -F SECRET -E SECRET --pass SECRET web",
    "curl --unlisted -H SECRET --unlisted=SECRET -ZSECRET",
    "curl -x me:SECRET@proxy:3128 me:SECRET@web",
    "curl https://me:SECRET@web/ https://SECRET@web https://me:SECRET/x@web https://me:x@SECRET@web",
    "curl 'http://web/pay/SECRET' 'http://web?SECRET' 'http://web/?a=SECRET' 'http://web/#SECRET' http://web/a@SECRET",
    "wget --password SECRET --password=SECRET --header=X-Pin:SECRET --http-password SECRET -USECRET web",
    "psql postgresql://me:SECRET@db/app?password=SECRET",
    "psql 'host=db password=SECRET' -W SECRET -d password=SECRET",
    "psql -h db -c \"alter role me password 'SECRET'\"",
    "mysql -h db -pSECRET -p SECRET --password=SECRET --password SECRET",
    "mysql -p -u SECRET",
    "mysqladmin password SECRET",
    "redis-cli -h db -a SECRET -aSECRET --pass SECRET -u redis://:SECRET@db AUTH SECRET",
    "grpcurl -H pin:SECRET -H=pin:SECRET -rpc-header pin:SECRET --rpc-header=pin:SECRET -d SECRET web:443 SECRET",
    "unlisted SECRET -p SECRET -pSECRET --SECRET --pin=SECRET http://SECRET",
    "env PIN=SECRET pin=SECRET 'PIN=a SECRET' curl web",
    "env -S 'PIN=SECRET curl web' SECRET",
    "env PIN= SECRET",
    "sudo -E timeout 5 ip netns exec pod env PIN=SECRET unlisted ping SECRET",
    "sshpass -p SECRET ssh web SECRET",
    "kubectl --token SECRET exec web -- curl -u SECRET",
    "'curl -u me:SECRET web'",
    "PIN=SECRET psql",
    "sh -c 'cd /;PIN=SECRET curl -H \"X-Pin: a; ping SECRET\" web' SECRET",
    "bash -ec 'echo SECRET | nc web 80 && export PIN=SECRET; SECRET'",
    "sh -c 'curl web >out -H SECRET'",
    "sh -c 'curl http://web/?a=b&pin=SECRET&SECRET'",
    "sh -c 'echo \"SECRET'",
    "sh -c \"sh -c 'mysql -pSECRET'\"",
    "sh -c 'curl web # ; ping SECRET'",
];

#[test]
fn a_script_that_cannot_be_split_is_masked_whole() {
    for script in ["curl -H \"a: $(echo \"; ping 4821 \")\"", "nc web 80 <<END\nping hunter2\nEND", "echo `id`"] {
        assert_eq!(mask(&["sh", "-c", script].map(String::from)), ["sh", "-c", MASK]);
    }
}

#[test]
fn what_is_safe_stays() {
    for line in [
        "curl -sSm5 --max-time=4 -k http://192.0.2.1:80/ web.shop [2001:db8::1]:443",
        "timeout 5s nc -zw1 keycloak 8080",
        "ping -c 1 -W 0.5 2001:db8::1",
        "psql -h db.shop -p 5432",
        "./probe.py",
    ] {
        assert_eq!(masked(line), line);
    }
    for (line, shown) in [
        ("env A=b /usr/bin/curl -H 'A: b' http://me:pw@web/a?b", "env A=*** curl -H *** http://***@web/***"),
        ("sudo kubectl --context=a exec web -- id", "sudo kubectl *** exec *** *** ***"),
        ("sudo -i kubectl exec web -- id", "sudo *** kubectl exec *** *** ***"),
        ("minikube kubectl -- exec web", "minikube kubectl *** exec ***"),
        ("timeout --foreground 5 /usr/bin/docker exec web", "timeout *** *** docker exec ***"),
        ("unlisted --password docker", "unlisted *** ***"),
        ("mysql -hdb -P 3306 -ppw", "mysql -hdb -P 3306 -p***"),
        ("sh -c 'echo a|nc -u web 53'", "sh -c echo *** | nc -u web 53"),
    ] {
        assert_eq!(masked(line), shown);
    }
}

#[test]
fn a_target_loses_only_its_path_and_query() {
    for target in
        ["192.0.2.1:80", "http://web.shop/", "icmp://2001:db8::1", "udp://[2001:db8::1]:53", "svc/shop/web:http"]
    {
        assert_eq!(mask_target(target), target);
    }
    assert_eq!(mask_target("https://web:8443/pay/4111111111111111?pin=4821"), "https://web:8443/***");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn no_secret_stays(secret in "48[0-9]{2}|[0-9]{16}|hunter[a-z0-9.]{2,8}|-hunter[a-z]{2}|[a-zA-Z0-9+/]{12}") {
        for line in WITH_SECRETS {
            let shown = masked(&line.replace("SECRET", &secret));
            prop_assert!(!shown.contains(&secret), "{} became {}", line, shown);
        }
    }

    #[test]
    fn any_words_give_as_many_words(
        program in select(&["sh", "curl", "env", "nc", "timeout", "ip"][..]),
        arguments in prop::collection::vec("(-c|-s|--|http://|)[a1é@:/=;'\"\\\\ -]{0,8}", 0..5),
    ) {
        let words = [vec![program.to_owned()], arguments].concat();
        prop_assert_eq!(mask(&words).len(), words.len());
    }
}
