# What cluster.yaml needs in your AWS account, in its region. See docs/cluster.md.
AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket, network, security group and roles of an erc-platform cluster

Parameters:
  BucketName:
    Type: String
    Description: A new bucket for the data, the store and the results. It outlasts this stack.
  SshFrom:
    Type: String
    Description: The only addresses that may reach the nodes, such as 203.0.113.7/32.
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])$

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: {Ref: BucketName}
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          # A spot node that is taken away leaves its upload unfinished.
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  # A network of its own, so that nothing depends on the account's other VPCs. None of it is billed by the hour.
  Network:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: 10.42.0.0/16, EnableDnsSupport: true, EnableDnsHostnames: true}
  Gateway:
    Type: AWS::EC2::InternetGateway
  Attachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: {Ref: Network}, InternetGatewayId: {Ref: Gateway}}
  Routes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: {Ref: Network}}
  RouteOut:
    Type: AWS::EC2::Route
    DependsOn: Attachment
    Properties: {RouteTableId: {Ref: Routes}, DestinationCidrBlock: 0.0.0.0/0, GatewayId: {Ref: Gateway}}
  # Three zones, since one often has no spot GPU to give.
  SubnetA:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: {Ref: Network}
      CidrBlock: 10.42.0.0/24
      AvailabilityZone: {Fn::Select: [0, {Fn::GetAZs: ""}]}
      MapPublicIpOnLaunch: true
  SubnetARoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: {Ref: SubnetA}, RouteTableId: {Ref: Routes}}
  SubnetB:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: {Ref: Network}
      CidrBlock: 10.42.1.0/24
      AvailabilityZone: {Fn::Select: [1, {Fn::GetAZs: ""}]}
      MapPublicIpOnLaunch: true
  SubnetBRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: {Ref: SubnetB}, RouteTableId: {Ref: Routes}}
  SubnetC:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: {Ref: Network}
      CidrBlock: 10.42.2.0/24
      AvailabilityZone: {Fn::Select: [2, {Fn::GetAZs: ""}]}
      MapPublicIpOnLaunch: true
  SubnetCRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: {Ref: SubnetC}, RouteTableId: {Ref: Routes}}

  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      VpcId: {Ref: Network}
      GroupDescription: SSH from one place, and anything between the nodes
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Fn::GetAtt: [Group, GroupId]}
      SourceSecurityGroupId: {Fn::GetAtt: [Group, GroupId]}
      IpProtocol: "-1"

  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation]
            Resource: {Fn::GetAtt: [Bucket, Arn]}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "${Bucket.Arn}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: [{Ref: BucketAccess}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: erc-platform-worker
      Roles: [{Ref: WorkerRole}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances]
                Resource: "*"
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: erc-platform}}
              - Effect: Allow
                Action: iam:PassRole
                Resource: {Fn::GetAtt: [WorkerRole, Arn]}
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
              - Effect: Allow
                Action: ssm:GetParameters
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/deeplearning/*"}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: erc-platform-head
      Roles: [{Ref: HeadRole}]

# deploy/configure_aws.py copies these into cluster.yaml.
Outputs:
  BucketName:
    Value: {Ref: Bucket}
  SecurityGroupId:
    Value: {Fn::GetAtt: [Group, GroupId]}
  SubnetIds:
    Value: {Fn::Join: [",", [{Ref: SubnetA}, {Ref: SubnetB}, {Ref: SubnetC}]]}
