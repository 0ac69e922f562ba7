use fusebox::fleet::{Garbled, RedisCodec, last_reply};

use crate::test;

fn nested(depth: usize) -> Vec<u8> {
    format!("{}:1\r\n", "*1\r\n".repeat(depth)).into()
}

#[test]
fn arrays_nested_past_the_limit_are_refused() {
    assert!(last_reply(&nested(16)).is_ok());
    for depth in [17, 100_000] {
        assert_eq!(RedisCodec::default().to_caller(&nested(depth)), Err(Garbled));
        assert_eq!(last_reply(&nested(depth)), Err("the reply is not RESP".to_owned()));
    }
}

#[test]
fn a_reply_goes_on_with_its_last_byte() {
    let reply = b"*4\r\n*2\r\n$3\r\n*1\r\r\n-ERR inner\r\n*0\r\n*-1\r\n*1\r\n*1\r\n$-1\r\n";
    let (last, start) = reply.split_last().unwrap();
    let mut codec = RedisCodec::default();
    start.iter().for_each(|byte| assert_eq!(codec.to_caller(&[*byte]), Ok(Vec::new())));
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", reply.len());
    assert_eq!(codec.to_caller(&[*last]), Ok([head.as_bytes(), reply].concat()));
}
